"""Side-by-side measurements of hpcml and its peers. See docs/performance.md."""
