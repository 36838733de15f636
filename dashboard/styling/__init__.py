"""Display names, order and colours, and the edits that are applied to a finished figure."""
