"""Sessions, trees and runs: the agent loop, delegation, pauses and approvals."""
