"""What clients read: status, receipts, exports and lists. Nothing here changes anything."""
