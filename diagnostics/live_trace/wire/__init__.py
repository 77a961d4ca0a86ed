"""ADK's whole live stack, with the real google-genai client, against a server on loopback."""
