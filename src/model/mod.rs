//! Model files, saved weights and pretrained weights.
