"""The models with linear indices, and the loading of saved results."""
