// Package guides tests README.md and the pages under docs/: their examples, their links and the table
// of limits. It has no code but its tests.
//
// A page is followed from top to bottom in one bash, in an empty folder and on free ports, beside a
// broker with no configuration. `imago serve` and `make cluster` take that broker's place, as if run in
// another terminal. What is done with a fenced block depends on its language:
//
//	sh, bash   run; every command must succeed
//	console    the same for each "$ " line, which must print the lines after it
//	go         run, if it begins by dialling a broker
//	none       played on a connection, if it begins with a verb; replies that are shown must match
//
// In expected output, ... stands for any text, and any time for any other. A comment on the line before
// a block changes what is done:
//
//	<!-- not run: the reason -->
//	<!-- file: NAME -->          save the block under that name
//	<!-- given: COMMANDS -->     first make what the example takes for granted
package guides
