// Package mcp serves a gateway's database to agents that speak the Model Context Protocol.
//
// It is an ordinary client of the gateway: it holds only an agent's login, judges no SQL, and so can
// skip nothing. Each tool call has a connection of its own, so none sees what another has set, and no
// statement is sent until that connection has shown the gateway's mark.
package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
)

// ErrNotGateway means that the DSN leads to a database itself, where nothing would stop a write.
var ErrNotGateway = errors.New("the DSN leads to a database and not to a selectgate gateway, so nothing was run; " +
	"give an agent's DSN, as `selectgate serve --upstream`, `init` and `agent add` print")

const (
	// maxConnections is how many tool calls run at once. Others wait their turn.
	maxConnections = 4
	connectTimeout = 30 * time.Second
	maxErrorBytes  = 2000
	// application is what the audit log calls this client.
	application = "selectgate-mcp"
)

// A connection is one session on the gateway.
type connection interface {
	// read runs one statement and offers its rows to the page. It may have to hang up to stop the rows,
	// so only close may follow a page that was cut.
	read(ctx context.Context, sql string, params []value, into *page) error
	close()
}

// A dialect is all that differs between the two kinds of database.
type dialect struct {
	name, placeholders string
	connect            func(context.Context, dsn.Target) (connection, error)
	// explain goes before a query. It names a format, after which ANALYZE is a syntax error.
	explain string
	catalog
}

type server struct {
	dialect
	target dsn.Target
	slots  chan struct{}
}

// Serve answers one MCP client until in ends or ctx does. First it logs in once, so that a wrong DSN
// is an error here and not something for a model to puzzle over.
func Serve(ctx context.Context, target dsn.Target, version string, in io.ReadCloser, out io.WriteCloser) error {
	s := &server{dialect: postgresDialect, target: target, slots: make(chan struct{}, maxConnections)}
	if target.Dialect == classify.MySQL {
		s.dialect = mysqlDialect
	}
	if err := s.connected(ctx, func(connection) error { return nil }); err != nil {
		return err
	}
	tools := sdk.NewServer(&sdk.Implementation{Name: "selectgate", Version: version}, &sdk.ServerOptions{
		Instructions: "Read-only access to a " + s.name + " database through the selectgate gateway, which records every call. " +
			"Find tables with list_tables and describe_table, then read with query. " +
			"An error that starts with `selectgate:` is a refusal, and says what to do instead. " + untrusted,
	})
	if err := s.offer(ctx, tools); err != nil {
		return err
	}
	if err := tools.Run(ctx, &sdk.IOTransport{Reader: in, Writer: out}); ctx.Err() == nil {
		return err
	}
	return nil
}

// connected does work on a new connection.
func (s *server) connected(ctx context.Context, work func(connection) error) error {
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	login, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := s.connect(login, s.target)
	if errors.Is(err, ErrNotGateway) {
		return ErrNotGateway
	} else if err != nil {
		return fmt.Errorf("connecting to the gateway: %w", err)
	}
	defer conn.close()
	return work(conn)
}

// addTool offers a tool whose calls end when serving does. It does by hand what sdk.AddTool would,
// since that passes arguments and results through float64.
func addTool[In, Out any](serving context.Context, tools *sdk.Server, tool sdk.Tool, run func(context.Context, In) (*Out, error)) error {
	options := &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[value](): {Types: []string{"string", "number", "boolean", "null"}},
		reflect.TypeFor[count](): {Type: "integer"},
	}}
	var inErr, outErr error
	tool.InputSchema, inErr = jsonschema.For[In](options)
	tool.OutputSchema, outErr = jsonschema.For[Out](options)
	if err := errors.Join(inErr, outErr); err != nil {
		return fmt.Errorf("describing %s: %w", tool.Name, err)
	}
	tool.Annotations = &sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, DestructiveHint: new(false), OpenWorldHint: new(false)}
	tools.AddTool(&tool, func(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(serving, cancel)()

		var arguments In
		if err := decode(request.Params.Arguments, &arguments); err != nil {
			return failure(fmt.Errorf("the arguments do not fit the tool's schema: %w", err)), nil
		}
		result, err := run(ctx, arguments)
		if err != nil {
			return failure(err), nil
		}
		text := encode(result)
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: string(text)}}, StructuredContent: text}, nil
	})
	return nil
}

func decode(arguments json.RawMessage, into any) error {
	if len(arguments) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(arguments))
	decoder.UseNumber()
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

func encode(result any) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(result) // results hold only strings, booleans and numbers that have been checked
	return bytes.TrimSpace(text.Bytes())
}

func failure(err error) *sdk.CallToolResult {
	return &sdk.CallToolResult{IsError: true, Content: []sdk.Content{&sdk.TextContent{Text: err.Error()}}}
}

// A serverError is an error of the protocol: the gateway's refusal, or the database's own.
type serverError struct{ message string }

func (e serverError) refusal() bool { return strings.HasPrefix(e.message, "selectgate: ") }

func (e serverError) Error() string {
	message, _ := clip(e.message, maxErrorBytes)
	if e.refusal() {
		return message
	}
	return "the database answered with an error, whose text can quote untrusted data: " + string(encode(message))
}
