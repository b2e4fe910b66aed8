package filter

// TagList is the tag option in its canonical form: sorted, and without repeats or spaces.
func (f *Filter) TagList() string {
	if f == nil {
		return ""
	}
	return f.tagList
}

// Where is the expression as it was given, without the space around it. Compare filters with Equal.
func (f *Filter) Where() string {
	if f == nil || f.where == nil {
		return ""
	}
	return f.where.source
}
