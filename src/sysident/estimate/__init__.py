"""Black-box estimators."""
