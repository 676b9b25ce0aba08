"""Invoices for paid orders."""
