"""What users run to measure their own hardware."""
