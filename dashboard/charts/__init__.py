"""What all topics share: style, shapes of chart, the matrix, and the finished figure."""
