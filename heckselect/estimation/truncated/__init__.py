"""The likelihood conditional on selection, for samples with no unselected rows."""
