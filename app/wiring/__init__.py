"""How each area joins the service: its watches, loops, routes, admission steps and advisors."""
