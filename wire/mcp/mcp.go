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
	"net"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate/remark"
)

// ErrNotGateway means that the DSN leads to a database itself, where nothing would stop a write.
var ErrNotGateway = errors.New("the DSN leads to a database and not to a selectgate gateway, so nothing was run; " +
	"give an agent's DSN, as `selectgate serve --upstream`, `init` and `agent add` print")

const (
	// maxConnections is how many tool calls run at once on stdio.
	maxConnections = 4
	connectTimeout = 30 * time.Second
	maxErrorBytes  = 2000
	application    = remark.Application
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
	placeholder        func(number int) string
	connect            func(context.Context, dsn.Target, dialer) (connection, error)
	// explain goes before a query. It names a format, after which ANALYZE is a syntax error.
	explain string
	catalog
}

// A dialer opens a connection to the gateway.
type dialer func(ctx context.Context, network, address string) (net.Conn, error)

// A server has the tools of one login to one database.
type server struct {
	dialect
	target dsn.Target
	dial   dialer
	slots  chan struct{}
	// queries are the login's named ones. With noFreeSQL they are its only tools.
	queries   []*classify.Query
	noFreeSQL bool
}

// newServer runs so many tool calls at once. Others wait their turn.
func newServer(target dsn.Target, dial dialer, atOnce int) *server {
	s := &server{dialect: postgresDialect, target: target, dial: dial, slots: make(chan struct{}, atOnce)}
	if target.Dialect == classify.MySQL {
		s.dialect = mysqlDialect
	}
	return s
}

// tools returns an MCP server whose calls end when serving does.
func (s *server) tools(serving context.Context, version string) (*sdk.Server, error) {
	steps := "Find tables with search_schema or list_tables, look at them with describe_table, then read with query. "
	if s.noFreeSQL {
		steps = "Each tool runs one fixed query. "
	}
	tools := sdk.NewServer(&sdk.Implementation{Name: "selectgate", Version: version}, &sdk.ServerOptions{
		Instructions: "Read-only access to a " + s.name + " database through the selectgate gateway, which records every call. " + steps +
			"An error that starts with `selectgate:` is a refusal, and says what to do instead. " + untrusted,
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}}, // the list never changes, so no client need listen
	})
	if s.noFreeSQL {
		return tools, s.offerQueries(serving, tools)
	}
	return tools, errors.Join(s.offer(serving, tools), s.offerQueries(serving, tools))
}

// Serve answers one MCP client until in ends or ctx does. First it logs in once, so that a wrong DSN
// is an error here and not something for a model to puzzle over.
func Serve(ctx context.Context, target dsn.Target, version string, in io.ReadCloser, out io.WriteCloser) error {
	s := newServer(target, new(net.Dialer).DialContext, maxConnections)
	if err := s.connected(ctx, func(conn connection) error { return s.learnQueries(ctx, conn) }); err != nil {
		return err
	}
	tools, err := s.tools(ctx, version)
	if err != nil {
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
	conn, err := s.connect(login, s.target, s.dial)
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
	var inErr, outErr error
	if tool.InputSchema == nil {
		tool.InputSchema, inErr = schemaOf[In]()
	}
	tool.OutputSchema, outErr = schemaOf[Out]()
	if err := errors.Join(inErr, outErr); err != nil {
		return fmt.Errorf("describing %s: %w", tool.Name, err)
	}
	tool.Annotations = &sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, DestructiveHint: new(false), OpenWorldHint: new(false)}
	tools.AddTool(&tool, func(ctx context.Context, request *sdk.CallToolRequest) (answer *sdk.CallToolResult, _ error) {
		defer func() { // over HTTP this runs in the gateway, whose other clients must go on
			if fault := recover(); fault != nil {
				answer = failure(fmt.Errorf("selectgate failed in this tool (%T); tell the operator", fault))
			}
		}()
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
