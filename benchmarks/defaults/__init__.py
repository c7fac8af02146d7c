"""Compare `egt train`, with no flag, to the methods that a practitioner would write in ten lines."""
