"""Choose a model unaided."""
