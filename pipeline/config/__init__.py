"""Study files, the built-in studies, and the operating-point file."""
