"""The ring, the publisher, the recorder and the log reader."""
