"""One file per outcome type: its row likelihood, derivatives and predictions."""
