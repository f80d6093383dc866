package deploy_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
)

// CONTRIBUTING.md gives the convention that these follow.
var (
	yamlBlock = regexp.MustCompile("(?ms)^( *)```y(a)?ml *\n(.*?)^ *```")
	ownKey    = regexp.MustCompile(`(?m)^(state_dir|listen|limits|databases|agents|audit|fleet):`)
	variable  = regexp.MustCompile(`\$\{(\w+)\}`)
	dsnFile   = regexp.MustCompile(`(dsn_file: *)[^\s,}]+`)
	caFile    = regexp.MustCompile(`((?:sslrootcert|ssl-ca)=)[^\s&"']+`)
)

const someDSN = "postgres://reader:secret@db/shop"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEveryExampleOfAConfigurationLoads(t *testing.T) {
	pages, err := filepath.Glob("../*.md")
	check(t, err)
	var files []string
	for _, folder := range []string{"../docs", "../deploy"} {
		check(t, filepath.WalkDir(folder, func(path string, _ fs.DirEntry, err error) error {
			if isConfig, _ := filepath.Match("selectgate*.yaml", filepath.Base(path)); isConfig {
				files = append(files, path)
			} else if strings.HasSuffix(path, ".md") {
				pages = append(pages, path)
			}
			return err
		}))
	}
	blocks := 0
	for _, path := range pages {
		page := read(t, path)
		for _, at := range yamlBlock.FindAllStringSubmatchIndex(page, -1) {
			blocks++
			indent, foreign, text := page[at[2]:at[3]], at[4] < 0, page[at[6]:at[7]]
			text = strings.ReplaceAll("\n"+text, "\n"+indent, "\n")[1:]
			t.Run(fmt.Sprintf("%s:%d", path[3:], strings.Count(page[:at[0]], "\n")+1), func(t *testing.T) {
				if foreign {
					check(t, yaml.Unmarshal([]byte(text), new(any)))
					if ownKey.MatchString(text) {
						t.Error("this looks like selectgate's own configuration; open it with ```yaml, so that it is loaded")
					}
				} else if err := load(t, withDatabases(text)); err != nil {
					t.Errorf("%v\nIf this block is for another program, open it with ```yml", err)
				}
			})
		}
	}
	for _, path := range files {
		t.Run(path[3:], func(t *testing.T) { check(t, load(t, read(t, path))) })
	}
	if blocks == 0 || len(files) == 0 {
		t.Errorf("found %d blocks and %d files", blocks, len(files))
	}
}

func TestAWrongExampleIsNoticed(t *testing.T) {
	for _, text := range []string{
		"limits: {max_row: 5}\n",
		"tables: {deny: [secrets]}\n",
		"agents: {wren: {databases: [shop], limits: {statement_timeout: 20}}}\n",
		"databases: {crm: {dsn_file: /run/crm}}\nagents: {wren: {databases: [shop]}}\n",
	} {
		if load(t, withDatabases(text)) == nil {
			t.Errorf("this loads:\n%s", text)
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

// withDatabases completes a fragment.
func withDatabases(text string) string {
	if strings.Contains("\n"+text, "\ndatabases:") {
		return text
	}
	return text + "databases: {shop: {dsn: '" + someDSN + "'}, crm: {dsn: 'mysql://reader:secret@db/crm'}}\n"
}

// load stands in for the reader's own variables and files.
func load(t *testing.T, text string) error {
	t.Helper()
	for _, found := range variable.FindAllStringSubmatch(text, -1) {
		switch name := found[1]; {
		case strings.HasSuffix(name, "DSN"):
			t.Setenv(name, someDSN)
		case strings.HasSuffix(name, "HASH"):
			t.Setenv(name, credential.New("secret").Encode())
		default:
			t.Setenv(name, "secret")
		}
	}
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "dsn"), []byte(someDSN), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "ca"), authority(), 0o600))
	text = caFile.ReplaceAllString(dsnFile.ReplaceAllString(text, "${1}dsn"), "${1}ca")
	_, err := config.Parse([]byte(text), filepath.Join(dir, "example.yaml"))
	return err
}

// authority returns some certificate, in PEM.
func authority() []byte {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{}
	der, _ := x509.CreateCertificate(rand.Reader, template, template, public, private) // a failure shows when it is loaded
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
