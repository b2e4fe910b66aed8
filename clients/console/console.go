// Package console holds the web console: a read-only page of plain HTML, CSS and JavaScript modules,
// served as they are written. Its data comes from the routes under api/, which package node answers.
//
// It imports nothing of imago.
package console

import "embed"

// Files are index.html, and what it loads from the folder assets.
//
//go:embed index.html assets
var Files embed.FS
