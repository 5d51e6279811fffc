"""How sessions look to a person. Every client takes its words and numbers from here."""
