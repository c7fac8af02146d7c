"""All that knows the files of an earlier release."""
