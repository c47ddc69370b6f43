package scenario

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A reader skims a condition for what it tests, and would miss what it changes.
func TestConditionsHideNoEffects(t *testing.T) {
	files := token.NewFileSet()
	check := func(node ast.Node) bool {
		var init ast.Stmt
		switch s := node.(type) {
		case *ast.IfStmt:
			init = s.Init
		case *ast.SwitchStmt:
			init = s.Init
		}
		if assignment, ok := init.(*ast.AssignStmt); init != nil && (!ok || assignment.Tok != token.DEFINE) {
			t.Errorf("%v: only := may stand before a condition", files.Position(init.Pos()))
		}
		return true
	}
	require.NoError(t, filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err == nil {
			ast.Inspect(file, check)
		}
		return err
	}))
}
