"""Moving data in and out: migration from other backends, export, import and verification."""
