"""Named tensors, before they are any model: reading them safely, and changing their names."""
