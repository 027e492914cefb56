"""Units, validated fields, and errors that point at the line."""
