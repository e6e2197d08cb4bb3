"""Times flashmsa beside cuDNN and FlexAttention. Run it with `python -m bench`."""
