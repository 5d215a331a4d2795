"""Everything offline: recording, fitting, evaluation and replay."""
