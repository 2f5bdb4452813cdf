"""Fine-tuning ResNet-50 on emotions, for the `affect` backbone."""
