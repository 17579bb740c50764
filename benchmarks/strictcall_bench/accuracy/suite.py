"""The constraint suite: cases whose schemas demand more than types. They are model-labelled."""

from __future__ import annotations

from typing import Any

from strictcall_bench.accuracy import suite_tools as tools
from strictcall_bench.accuracy.cases import ANY_OF, Case, Expected, Function, Json

Row = tuple[str, Function, Json]


def _any(*values: Any) -> Json:
    return {ANY_OF: list(values)}


def _parcel(question: str, name: Any, city: Any, code: str, weight: float) -> Row:
    recipient = {"name": name, "address": {"city": city, "zip": code}}
    return question, tools.SHIP, {"recipient": recipient, "weight_kg": weight}


def _cart(question: str, *items: tuple[Any, int]) -> Row:
    return question, tools.CART, {"items": [{"product": p, "quantity": n} for p, n in items]}


def _deploy(question: str, service: str, replicas: int, cpus: int, memory: int) -> Row:
    spec = {"replicas": replicas, "limits": {"cpus": cpus, "memory_gb": memory}}
    return question, tools.DEPLOY, {"service": service, "spec": spec}


def _row(question: str, tool: Function, *values: Any) -> Row:
    return question, tool, dict(zip(tool.parameters["properties"], values, strict=True))


def _office(question: str, name: str, number: int) -> Row:
    return _row(question, next(tool for tool in tools.OFFICE if tool.name == name), number)


def _utc(moment: str) -> Json:
    return _any(*(moment + zone for zone in ("Z", "+00:00", ".000Z")))


_ROWS: dict[str, list[Row]] = {
    "nesting": [
        _parcel("Ship 2.5 kg to Maria Lopez in Austin, 73301.", "Maria Lopez", "Austin", "73301", 2.5),
        _parcel("Tom Reed (Boston, zip 02108) should get this 4 kg box.", "Tom Reed", "Boston", "02108", 4),
        _cart("Add 3 of 'notebook' and 12 of 'pencil' to my cart.", ("notebook", 3), ("pencil", 12)),
        _cart("I want one kettle in the cart.", ("kettle", 1)),
        _deploy("Deploy search with 4 replicas, each with 2 cores and 8 GB.", "search", 4, 2, 8),
        _deploy("Run two copies of mailer, limited to 16 GB and six CPUs.", "mailer", 2, 6, 16),
        _parcel("给王芳寄一个 3 公斤的包裹，她在杭州，邮编 310000。", _any("王芳", "Wang Fang"), _any("杭州", "Hangzhou"), "310000", 3),
        _parcel("把 1.2 公斤的包裹寄给北京的李明，邮编 100080。", _any("李明", "Li Ming"), _any("北京", "Beijing"), "100080", 1.2),
        _cart("把 5 个苹果加入购物车。", (_any("苹果", "apple", "apples"), 5)),
        _deploy("部署 gateway 服务，3 个副本，每个 4 核、16 GB 内存。", "gateway", 3, 4, 16),
    ],
    "enums": [
        _row("I was charged twice. Open a ticket, top priority, it can't wait.", tools.TICKET, "billing", _any("urgent", "high")),
        _row("The office wifi drops now and then. File a medium-priority ticket.", tools.TICKET, "network", "normal"),
        _row("A large iced latte, please.", tools.COFFEE, "latte", "L", True),
        _row("Get me a small hot flat white.", tools.COFFEE, "flat_white", "S", False),
        _row("Switch the interface to German.", tools.TRANSLATE, "de"),
        _row("Let priya view and edit the files.", tools.GRANT, "priya", _any(["read", "write"], ["write", "read"])),
        _row("把界面语言改成日语。", tools.TRANSLATE, "ja"),
        _row("请把界面切换为中文。", tools.TRANSLATE, "zh"),
        _row("来一杯中杯冰美式。", tools.COFFEE, "americano", "M", True),
        _row("我的键盘坏了，请提交一个低优先级的工单。", tools.TICKET, "hardware", "low"),
        _row("给用户 chen 只读权限。", tools.GRANT, "chen", ["read"]),
    ],
    "ranges": [
        _row("Turn the volume to half.", tools.VOLUME, 50),
        _row("Volume all the way up!", tools.VOLUME, 100),
        _row("Make layer 3 40% opaque.", tools.OPACITY, 3, 0.4),
        _row("Start a timer for two and a half minutes.", tools.TIMER, 150),
        _row("Give Arrival the best rating there is.", tools.RATE, "Arrival", 5),
        _row("Heat the flat to twenty-one and a half degrees.", tools.THERMOSTAT, 21.5),
        _row("把音量调到 35%。", tools.VOLUME, 35),
        _row("把第 2 个图层的不透明度设为 75%。", tools.OPACITY, 2, 0.75),
        _row("设一个 10 分钟的计时器。", tools.TIMER, 600),
        _row("把暖气调到 22.5 度。", tools.THERMOSTAT, 22.5),
        _row("给电影 Inception 打四星。", tools.RATE, "Inception", 4),
    ],
    "patterns": [
        _row("Is flight lh 454 on time?", tools.FLIGHT, "LH454"),
        _row("Make the lamp FF8800.", tools.COLOUR, "#ff8800"),
        _row("Turn the lamp pure red.", tools.COLOUR, "#ff0000"),
        _row("Ring +44 20 7946 0958.", tools.DIAL, "+442079460958"),
        _row("Tag release 2.14.3.", tools.RELEASE, "v2.14.3"),
        _row("How many Swiss francs is one euro?", tools.RATES, "EUR", "CHF"),
        _row("查一下航班 CA 1501 的状态。", tools.FLIGHT, "CA1501"),
        _row("把灯调成纯蓝色。", tools.COLOUR, "#0000ff"),
        _row("拨打 +86 10 5555 0123。", tools.DIAL, "+861055550123"),
        _row("给版本 3.0.1 打上标签。", tools.RELEASE, "v3.0.1"),
        _row("一美元能换多少人民币？", tools.RATES, "USD", "CNY"),
    ],
    "dates": [
        _row("Book a room from March 3 to March 7, 2027.", tools.HOTEL, "2027-03-03", "2027-03-07"),
        _row("I need a room for two nights from 30 June 2027.", tools.HOTEL, "2027-06-30", "2027-07-02"),
        _row("Back up on 5 May 2027 at 2:30 pm UTC.", tools.REMIND, _utc("2027-05-05T14:30:00")),
        _row("Wake me at a quarter to seven in the morning.", tools.ALARM, "06:45"),
        _row("Set an alarm for 9:05 pm.", tools.ALARM, "21:05"),
        _row("What did we sell on Christmas Eve 2025?", tools.SALES, "2025-12-24"),
        _row("订一间房，2027年5月1日入住，5月4日退房。", tools.HOTEL, "2027-05-01", "2027-05-04"),
        _row("在 UTC 时间 2027年1月15日 03:00 做一次备份。", tools.REMIND, _utc("2027-01-15T03:00:00")),
        _row("定一个早上 7 点 20 分的闹钟。", tools.ALARM, "07:20"),
        _row("查询 2026年2月8日 的销售额。", tools.SALES, "2026-02-08"),
        _row("2025年国庆节（10月1日）那天卖了多少？", tools.SALES, "2025-10-01"),
    ],
    "many tools": [
        _office("Send invoice 881 to the customer again.", "resend_invoice", 881),
        _office("Where is order 5120 right now?", "track_order", 5120),
        _office("Give the money back for order #77.", "refund_order", 77),
        _office("Reboot server 12.", "restart_server", 12),
        _office("Ticket 304 is solved, so mark it closed.", "close_ticket", 304),
        _office("Temporarily block user 9.", "suspend_user", 9),
        _office("取消 4410 号订单。", "cancel_order", 4410),
        _office("支付 62 号发票。", "pay_invoice", 62),
        _office("停止 7 号服务器。", "stop_server", 7),
        _office("打印 18 号报告。", "print_report", 18),
    ],
}  # fmt: skip

CASES = [
    Case(
        id=f"{category.replace(' ', '_')}_{'en' if question.isascii() else 'zh'}_{number}",
        category=category,
        messages=[{"role": "user", "content": question}],
        tools=tools.OFFICE if tool in tools.OFFICE else [tool],
        expected=[Expected(name=tool.name, arguments=arguments)],
    )
    for category, rows in _ROWS.items()
    for number, (question, tool, arguments) in enumerate(rows, 1)
]
