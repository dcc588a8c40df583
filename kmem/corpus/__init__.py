"""The stories: Koohii, users' files, the filters and the split, and the kanji's strokes."""
