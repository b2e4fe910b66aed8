package protocol_test

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/imagomq/imago/protocol"
)

var updatePage = flag.Bool("update-docs", false, "rewrite the tables of docs/protocol.md")

func verbTable() string {
	rights := map[protocol.Right]string{
		protocol.RightNone: "none", protocol.RightAny: "any", protocol.RightPublish: "publish", protocol.RightConsume: "consume", protocol.RightAdmin: "admin",
	}
	var table strings.Builder
	table.WriteString("| request | right | |\n| --- | --- | --- |\n")
	for _, v := range protocol.Requests.Verbs {
		if !v.Internal {
			fmt.Fprintf(&table, "| `%s` | %s | %s |\n", v.Usage(), rights[v.Right], v.Summary)
		}
	}
	return table.String()
}

func codeTable() string {
	var table strings.Builder
	table.WriteString("| code | retriable | meaning |\n| --- | --- | --- |\n")
	for _, info := range protocol.Codes {
		fmt.Fprintf(&table, "| `%s` | %s | %s |\n", info.Code, map[bool]string{true: "yes", false: "no"}[info.Retriable], info.Meaning)
	}
	return table.String()
}

func TestTheProtocolPageHasEveryVerbAndCode(t *testing.T) {
	const path = "../docs/protocol.md"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	want := string(page)
	for name, table := range map[string]string{"verbs": verbTable(), "codes": codeTable()} {
		section := regexp.MustCompile("(?s)<!-- " + name + " -->.*<!-- /" + name + " -->")
		if !section.MatchString(want) {
			t.Fatalf("the page has no table of %s", name)
		}
		want = section.ReplaceAllLiteralString(want, "<!-- "+name+" -->\n"+table+"<!-- /"+name+" -->")
	}
	if *updatePage {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if want != string(page) {
		t.Error("docs/protocol.md is out of date; run go test ./protocol -update-docs")
	}
}
