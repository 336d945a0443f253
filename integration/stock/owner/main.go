// Command owner holds one registration, as a provider does, and serves nothing.
//
//	owner URL LAYOUT SERVICE ADDRESS
//
// It reads "register" and "deregister" from standard input, one a line, and
// answers each with "ok" or an error on descriptor 3, where no library logs.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/bowout/bowout/integration/stock"
)

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: owner URL LAYOUT SERVICE ADDRESS")
	}
	answers := os.NewFile(3, "answers")
	var deregister stock.Deregister
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
		var err error
		if commands.Text() == "register" {
			deregister, err = stock.Register(ctx, os.Args[1], os.Args[2], os.Args[3], os.Args[4])
		} else {
			err = deregister(ctx)
		}
		cancel()
		if err != nil {
			fmt.Fprintf(answers, "%q\n", err)
		} else {
			fmt.Fprintln(answers, "ok")
		}
	}
}
