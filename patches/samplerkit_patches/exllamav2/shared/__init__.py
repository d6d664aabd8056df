"""What the patches and the ExLlamaV2 plugin both use. It is not imported while Python starts."""
