"""The binocular paper's recipes: SVMs on micro-texture and on stereo depth."""
