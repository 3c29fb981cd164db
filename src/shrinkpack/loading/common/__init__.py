"""The stages of the pipeline share these modules, which import none of them."""
