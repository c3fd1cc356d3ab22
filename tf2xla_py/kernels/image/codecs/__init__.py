"""Image files to pixels and back. A module for each format; libraries are imported when first needed."""
