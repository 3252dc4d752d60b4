"""What scoring with a stack needs: its blend, trees and features, and a teammate's files."""
