"""Install, start, scrape and stop outside programs. None of them outlives abreast."""
