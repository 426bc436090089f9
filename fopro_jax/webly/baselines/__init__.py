"""The methods that the FoPro paper compares against."""
