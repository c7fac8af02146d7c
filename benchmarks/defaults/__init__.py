"""`egt train` with no flag, beside the methods that a practitioner would write in ten lines."""
