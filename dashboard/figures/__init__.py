"""Every figure and table that follows from the database, by name. Pages and export share them."""

from gengap.dashboard.figures import (
    classes,
    compare,
    data,
    explore,
    false_positives,
    fooling,
    generalisation,
    hidden_channel,
    methods_table,
    paired,
    robustness,
    saliency,
    spectra,
    thresholds,
    training,
    training_effects,
)

# In the order of the report.
CHAPTERS = {
    "The data": data,
    "Generalisation": generalisation,
    "False alarms": false_positives,
    "Detectors by generator": methods_table,
    "Detectors compared": compare,
    "Paired tests": paired,
    "Augmentation and variety": training_effects,
    "Thresholds": thresholds,
    "Robustness": robustness,
    "Fooling": fooling,
    "Spectra": spectra,
    "Saliency": saliency,
    "Classes": classes,
    "The hidden channel": hidden_channel,
    "Training": training,
    "Slices": explore,
}
