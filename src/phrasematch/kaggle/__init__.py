"""The kernel that runs on Kaggle, its bundle and rehearsal, and the upload and download."""
