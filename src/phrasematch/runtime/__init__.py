"""What any program needs: atomic files, signals, processes, devices and the console."""
