"""What building this repository needs. None of it ships in the wheel."""
