package main

// row is one of imago's figures, and what it is held against.
type row struct {
	number  int
	name    string
	unit    unit
	figure  figure
	targets []target
}

// figure is one of the figures that a trial gives.
type figure struct {
	trial
	index int
	label string // what to call it as a reference, if not by its system
}

// on is the work's first figure, on a system.
func (w *work) on(s *system) figure { return figure{trial: trial{s, w}} }

// nth is another figure of the same trial.
func (f figure) nth(index int) figure {
	f.index = index
	return f
}

func (f figure) as(label string) figure {
	f.label = label
	return f
}

// target bounds a figure: from below if its unit is a rate, otherwise from above. The bound is a
// multiple of the best of the references, or with none of them a plain amount. A bound of 0 only compares.
type target struct {
	bound      float64
	references []figure
}

func times(ratio float64, references ...figure) target { return target{ratio, references} }
func within(amount float64) target                     { return target{bound: amount} }
func beside(reference figure) target                   { return times(0, reference) }

func newRow(number int, name string, u unit, f figure, targets ...target) row {
	return row{number, name, u, f, targets}
}

func (r row) figures() []figure {
	figures := []figure{r.figure}
	for _, t := range r.targets {
		figures = append(figures, t.references...)
	}
	return figures
}
