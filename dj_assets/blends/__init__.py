"""Works out what a blend comes down to, and writes that for Energon and in other formats."""
