# The speed benchmark's agent turns, written by a model. `turns.py` reads them.
# A turn is a task, the one call that the agent has made, its result, and perhaps a further request.
# The kinds alternate, so that the first few turns are a mix too.

tools:
  read_file:
    description: Read a text file.
    parameters: {path: The file's path.}
  view_file:
    description: Show a text file. Each line starts with its number and a tab, which are not part of the file.
    parameters: {path: The file's path.}
  edit_file:
    description: Replace a passage of a file.
    parameters:
      path: The file's path.
      old_text: The whole lines to replace, exactly as they are in the file.
      new_text: The lines to put in their place.
  write_file:
    description: Create or overwrite a file.
    parameters: {path: The file's path., content: The file's whole text.}
  grep:
    description: Find the lines of the project that match a regular expression.
    parameters: {pattern: The regular expression.}
  search_help:
    description: Search the help centre's articles.
    parameters: {query: A few keywords.}
  list_orders:
    description: List a customer's orders.
    parameters: {email: The customer's address.}
  refund_item:
    description: Refund one item of an order.
    parameters:
      order_id: The order's id.
      item_id: The item's id.
      payment_id: The payment to refund.
      reason: Why, in a sentence.
  list_tickets:
    description: List a queue's open tickets.
    parameters: {queue: The queue's name.}
  assign_ticket:
    description: Hand one ticket to a colleague.
    parameters:
      ticket_id: The ticket's id.
      assignee_id: The colleague's id.
      note: What the colleague should know.
  find_trains:
    description: List the trains between two stations on a day.
    parameters: {origin: The first station., destination: The last station., date: As YYYY-MM-DD.}
  book_seat:
    description: Book a seat on one train for one traveller.
    parameters:
      journey_id: The journey's id.
      fare_id: The fare's id.
      traveller_id: The traveller's id.
  run_query:
    description: Run a read-only SQL query.
    parameters: {sql: The query.}
  run_command:
    description: Run a shell command in the project's folder.
    parameters: {command: The command line.}

agents:
  coder:
    system: You are a coding agent in the user's repository. Read a file before you change it, and keep to its style.
    tools: [read_file, edit_file, write_file, grep]
  numbered-coder:
    system: You maintain the user's project. Make changes with the tools, and never put line numbers in a file.
    tools: [view_file, edit_file, write_file]
  shop:
    system: You are the support agent of an online shop. Be polite and exact, and state only what the tools return.
    tools: [list_orders, refund_item, search_help]
  desk:
    system: You help an IT service desk to keep its queues in order.
    tools: [list_tickets, assign_ticket, search_help]
  travel:
    system: You arrange rail travel for a company's staff. Prices are in euros.
    tools: [find_trains, book_seat]
  analyst:
    system: You help an operations team to understand its data and its systems.
    tools: [run_query, run_command]

turns:
  - kind: edit-numbered
    agent: numbered-coder
    task: Open shop/basket.py.
    call: {view_file: {path: shop/basket.py}}
    result: |
      from dataclasses import dataclass, field
      from decimal import Decimal

      FREE_SHIPPING_FROM = Decimal("60.00")


      @dataclass
      class Basket:
          lines: list = field(default_factory=list)

          def add(self, product, quantity=1):
              for line in self.lines:
                  if line.product.sku == product.sku:
                      line.quantity += quantity
                      return line
              self.lines.append(Line(product, quantity))
              return self.lines[-1]

          def subtotal(self):
              return sum(line.product.price * line.quantity for line in self.lines)

          def shipping(self, country):
              if self.subtotal() >= FREE_SHIPPING_FROM:
                  return Decimal("0")
              return Decimal("4.90") if country == "DE" else Decimal("11.50")
    request: Use edit_file to replace the whole method `add` with one that first raises a ValueError if the quantity is below 1.

  - kind: answer
    agent: shop
    task: I'm customer-4471@example.com. What has become of my orders? Tell me what is in each one and when it arrives.
    call: {list_orders: {email: customer-4471@example.com}}
    result:
      - {order_id: ORD-88213, placed: "2026-10-02", status: delivered, delivered_on: "2026-10-06", items: [{name: Cast iron pan 28 cm, quantity: 1, price: 54.9}, {name: Beech spatula, quantity: 2, price: 6.5}]}
      - {order_id: ORD-90457, placed: "2026-10-19", status: in_transit, expected_on: "2026-10-24", tracking: JD0146000391, items: [{name: Linen apron, quantity: 1, price: 32.0}]}
      - {order_id: ORD-90902, placed: "2026-10-21", status: awaiting_stock, expected_on: "2026-11-09", items: [{name: Hand coffee grinder, quantity: 1, price: 79.0}, {name: Paper filters, quantity: 3, price: 4.2}]}

  - kind: reasoning
    agent: analyst
    task: Look up how the backup volume has grown.
    call: {run_query: {sql: "SELECT month, used_gb, capacity_gb FROM volume_usage WHERE volume = 'backup' ORDER BY month"}}
    result: |
      month   | used_gb | capacity_gb
      --------+---------+------------
      2025-10 |     490 |        2400
      2025-11 |     605 |        2400
      2025-12 |     735 |        2400
      2026-01 |     850 |        2400
      2026-02 |     965 |        2400
      2026-03 |    1090 |        2400
      2026-04 |    1210 |        2400
      2026-05 |    1335 |        2400
      2026-06 |    1450 |        2400
      2026-07 |    1580 |        2400
      2026-08 |    1695 |        2400
      2026-09 |    1820 |        2400
      (12 rows)
    request: We use 1820 GB and add 120 GB each month. Storage costs 3 cents for each GB. How much more will the bill be in 4 months than it is today?

  - kind: copy
    agent: coder
    task: Read deploy/staging.yaml.
    call: {read_file: {path: deploy/staging.yaml}}
    result: |
      service: invoice-renderer
      image: registry.example.com/billing/invoice-renderer:2.14.1
      replicas: 2
      resources:
        cpu: 500m
        memory: 768Mi
      env:
        LOG_LEVEL: "debug"
        QUEUE_URL: "amqp://queue.internal:5672/invoices"
        FONT_DIR: "/usr/share/fonts/noto"
      health:
        path: /healthz
        interval_seconds: 15
        failures_before_restart: 4
    request: Write a copy of it to deploy/preview.yaml.

  - kind: follow-up
    agent: shop
    task: Please find the orders of customer-2093@example.com.
    call: {list_orders: {email: customer-2093@example.com}}
    result:
      - {order_id: ORD-71560, status: delivered, payment_id: pay_3Hq8ZkT1vB, items: [{item_id: itm_50218834, name: Wool blanket, price: 89.0}]}
      - {order_id: ORD-73348, status: delivered, payment_id: pay_9Lw2RcX7mD, items: [{item_id: itm_61907452, name: Glass teapot, price: 27.5}, {item_id: itm_61907488, name: Stoneware mug, price: 12.0}, {item_id: itm_61907513, name: Green tea 250 g, price: 9.8}]}
    request: The teapot and the mug both arrived cracked. Refund each of them.

  - kind: edit
    agent: coder
    task: Read web/src/format.js.
    call: {read_file: {path: web/src/format.js}}
    result: |
      const UNITS = ["B", "KB", "MB", "GB"];

      export function formatSize(bytes) {
        let size = bytes;
        let unit = 0;
        while (size >= 1000 && unit < UNITS.length - 1) {
          size = size / 1000;
          unit += 1;
        }
        return size.toFixed(1) + " " + UNITS[unit];
      }

      export function formatDuration(seconds) {
        const minutes = Math.floor(seconds / 60);
        return minutes + ":" + String(seconds % 60).padStart(2, "0");
      }
    request: The function `formatSize` should count in steps of 1024, not 1000. Use edit_file to replace the whole function with one that does.

  - kind: answer
    agent: desk
    task: A colleague has a new phone and can't pass the two-step sign-in. Explain what they have to do.
    call: {search_help: {query: two-step sign-in new phone}}
    result: |
      1. Moving your authenticator to a new phone (help/security/move-authenticator)
      If you still have the old phone, sign in on a computer, open Account > Security and choose Add a device. Scan the code with the new phone, confirm it with a six-digit number, and only then remove the old device.

      2. Signing in with a recovery code (help/security/recovery-codes)
      You were given ten recovery codes when you enrolled. Choose Try another way on the sign-in page and enter one. Each code works once.

      3. When you have neither a phone nor a code (help/desk/identity-check)
      Call the service desk between 07:00 and 19:00. After a video call with your staff badge, the desk issues a temporary pass that lasts eight hours.

      4. Ordering a company phone (help/devices/ordering)
      Phones are replaced every three years. Your manager approves the order in the purchasing portal.

  - kind: reasoning
    agent: travel
    task: Which trains run from Lyon to Strasbourg on 2027-02-11?
    call: {find_trains: {origin: Lyon, destination: Strasbourg, date: "2027-02-11"}}
    result:
      - {departs: "06:04", arrives: "09:56", changes: 0, price: 112}
      - {departs: "06:34", arrives: "11:21", changes: 2, price: 58}
      - {departs: "07:30", arrives: "11:02", changes: 1, price: 86}
      - {departs: "09:04", arrives: "12:49", changes: 0, price: 64}
      - {departs: "10:34", arrives: "15:20", changes: 1, price: 49}
    request: Four of us take the 06:04 at 112 euros each, and two take the 07:30 at 86 euros each. The company has a discount of 15 percent. How much is left of a budget of 700 euros?

  - kind: edit-numbered
    agent: numbered-coder
    task: Open cmd/importer/rows.go.
    call: {view_file: {path: cmd/importer/rows.go}}
    result: |
      package main

      import (
          "encoding/csv"
          "fmt"
          "os"
      )

      func readRows(path string) ([][]string, error) {
          file, err := os.Open(path)
          if err != nil {
              return nil, err
          }
          reader := csv.NewReader(file)
          reader.Comma = ';'
          return reader.ReadAll()
      }

      func describe(rows [][]string) string {
          return fmt.Sprintf("%d rows", len(rows))
      }
    request: The function `readRows` never closes its file. Use edit_file to replace the whole function with one that does.

  - kind: follow-up
    agent: desk
    task: Show the network queue.
    call: {list_tickets: {queue: network}}
    result:
      tickets:
        - {ticket_id: INC-204871, title: VPN drops every hour in the Porto office, priority: high, assignee_id: null}
        - {ticket_id: INC-204902, title: Guest wifi password for the open day, priority: low, assignee_id: usr_7c41e0}
        - {ticket_id: INC-204955, title: Switch on floor 3 reports fan failure, priority: high, assignee_id: null}
      staff:
        - {assignee_id: usr_7c41e0, role: trainee, on_call: false}
        - {assignee_id: usr_b92fd6, role: network engineer, on_call: true}
    request: Assign both of the high-priority tickets to the engineer who is on call, each with a note.

  - kind: answer
    agent: coder
    task: Where is SESSION_TTL used? Say what each place does with it.
    call: {grep: {pattern: SESSION_TTL}}
    result: |
      app/settings.py:41:SESSION_TTL = int(os.environ.get("SESSION_TTL", 1800))
      app/auth/login.py:88:    response.set_cookie("sid", session.id, max_age=settings.SESSION_TTL, httponly=True)
      app/auth/store.py:27:        self.redis.setex(f"session:{session.id}", settings.SESSION_TTL, payload)
      app/jobs/cleanup.py:15:    cutoff = now() - timedelta(seconds=2 * settings.SESSION_TTL)
      tests/auth/test_expiry.py:22:    clock.advance(settings.SESSION_TTL + 1)

  - kind: copy
    agent: numbered-coder
    task: Open scripts/backup.sh.
    call: {view_file: {path: scripts/backup.sh}}
    result: |
      #!/bin/sh
      # Dumps the database, and keeps two weeks of dumps.
      set -eu

      target="/var/backups/wiki"
      stamp="$(date +%Y-%m-%d)"

      mkdir -p "$target"
      pg_dump --format=custom wiki > "$target/$stamp.dump"
      find "$target" -name '*.dump' -mtime +14 -delete
      echo "saved $target/$stamp.dump"
    request: Use write_file to create ops/nightly/backup.sh with the same content.

  - kind: edit
    agent: coder
    task: Read docs/install.md.
    call: {read_file: {path: docs/install.md}}
    result: |
      # Installing Tidemark

      Tidemark needs Python 3.9 or later, and PostgreSQL 12.

      1. Create a database: `createdb tidemark`.
      2. Install the package: `pip install tidemark`.
      3. Create the tables: `tidemark migrate`.
      4. Start the server: `tidemark serve --port 8080`.

      Then open the address that it prints, and make the first account.
    request: We now need Python 3.11 and PostgreSQL 15, and the port is 9000. Write the updated file.

  - kind: reasoning
    agent: analyst
    task: Run the tests of the reports.
    call: {run_command: {command: pytest tests/test_reports.py -v}}
    result: |
      platform linux -- Python 3.12.4, pytest-8.3.2, pluggy-1.5.0
      rootdir: /srv/ledger, configfile: pyproject.toml
      collected 4 items

      tests/test_reports.py::test_empty_month PASSED
      tests/test_reports.py::test_refunds_are_subtracted PASSED
      tests/test_reports.py::test_last_day_is_included FAILED
      tests/test_reports.py::test_first_day_is_included PASSED
      ______________________ test_last_day_is_included ______________________
          def test_last_day_is_included():
              add_sale(at=datetime(2026, 3, 31, 14, 30), amount=40)
              add_sale(at=datetime(2026, 3, 2, 9, 0), amount=25)
      >       assert total(start=date(2026, 3, 1), end=date(2026, 3, 31)) == 65
      E       assert 25 == 65
      ------------------------------ Captured log ------------------------------
      SELECT sum(amount) FROM sales WHERE at >= '2026-03-01' AND at <= '2026-03-31'
      1 failed, 3 passed in 0.42s
    request: Explain why SQL's `at <= '2026-03-31'` leaves out a sale at 14:30 on that day, and how to fix the query.

  - kind: answer
    agent: analyst
    task: Show me last week's deliveries. List each depot with its parcels, late and damaged counts and the cause.
    call: {run_query: {sql: "SELECT depot, parcels, late, damaged, commonest_cause FROM weekly_deliveries WHERE week = '2026-W41'"}}
    result:
      - {depot: Antwerp, parcels: 18420, late: 212, damaged: 9, commonest_cause: address not found}
      - {depot: Ghent, parcels: 9675, late: 1130, damaged: 14, commonest_cause: sorting belt out of order}
      - {depot: Liege, parcels: 7310, late: 96, damaged: 71, commonest_cause: water in the loading bay}
      - {depot: Namur, parcels: 4088, late: 41, damaged: 2, commonest_cause: recipient absent}

  - kind: follow-up
    agent: travel
    task: Find trains from Vienna to Munich on 2027-03-08. We are two travellers, trv_4410862 and trv_4410907.
    call: {find_trains: {origin: Vienna, destination: Munich, date: "2027-03-08"}}
    result:
      - {journey_id: jny_0308_RJX260, departs: "06:28", arrives: "10:32", fares: [{fare_id: far_a81c5e, name: saver, price: 39}, {fare_id: far_d20b97, name: flexible, price: 104}]}
      - {journey_id: jny_0308_RJX062, departs: "09:28", arrives: "13:32", fares: [{fare_id: far_6f3e12, name: saver, price: 49}, {fare_id: far_93c7b4, name: flexible, price: 104}]}
    request: Book the 09:28 at the flexible fare, with one seat for each of the two travellers.
