"""Does the model agree with the data, and can the data support a model?"""
