"""What frozen models hear in each clip: anchor words and a phonetic posteriorgram (PPG)."""
