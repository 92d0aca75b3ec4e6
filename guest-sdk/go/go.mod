module hostler

go 1.26
