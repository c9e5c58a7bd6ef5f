"""What the figures share: data, running and simulating jobs, drawing, and the page."""
