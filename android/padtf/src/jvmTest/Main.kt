import android.content.res.AssetManager
import java.io.File
import java.io.FilterInputStream
import java.nio.ByteBuffer
import padtf.CameraFrame
import padtf.Padtf
import padtf.Pose
import padtf.Status
import padtf.startSession

/** Prints Padtf's results, which tests/android/test_android.py asserts on. */
fun main(arguments: Array<String>) {
    val rows = File(arguments[1]).readLines().drop(1).map { it.split(",") }
    when (arguments[0]) {
        "stream" -> runStreamCases(rows)
        "reasons" -> rows.forEach { println("result ${Padtf.Reason.of(it[0].toInt())}".lowercase()) }
        "models" -> rows.forEach { loadModel(File(it[0])) }
        "session" -> runSession(rows, File(arguments[2]))
        else -> predictFrames(rows, File(arguments[2]))
    }
}

/** Rows of: case, threshold, clip frames, frame (a score, an unscored verdict or `reset`), the box's left edge. */
private fun runStreamCases(rows: List<List<String>>) {
    for (case in rows.groupBy { it[0] }.values) {
        val stream = Padtf.Stream(case[0][1].toFloat(), case[0][2].toInt())
        for ((_, _, _, frame, left) in case) {
            if (frame == "reset") {
                stream.reset()
                continue
            }
            val score = frame.toFloatOrNull()
            val verdict = if (score == null) Padtf.Verdict.valueOf(frame.uppercase()) else Padtf.Verdict.BONA_FIDE
            val box = left.toFloatOrNull()?.let { Padtf.Box(it, 0f, it + 100, 100f) }
            val cues = if (score == null) emptyMap() else mapOf("only" to score)
            printResult(stream.update(Padtf.Result(verdict, score, box, cues = cues, mapBox = box.takeIf { score != null })))
        }
    }
}

/** Loads [file] as an asset and from a stream of unknown size, and streams scores of 0.4 to each model. */
private fun loadModel(file: File) {
    val unknownSizeStream = object : FilterInputStream(file.inputStream()) {
        override fun available() = 0
    }
    for (createModel in listOf({ Padtf(AssetManager(), file.path) }, { Padtf(unknownSizeStream) })) {
        try {
            val stream = createModel().use { it.stream() }
            val verdicts = List(30) { stream.update(Padtf.Result(Padtf.Verdict.ATTACK, 0.4f)).verdict }
            println("result ${verdicts.last()} ${verdicts.indexOf(verdicts.last()) + 1}".lowercase())
        } catch (error: IllegalArgumentException) {
            println("result ${error.message}")
        }
    }
}

/** Rows of: file, width, height, row stride, rotation. */
private fun predictFrames(rows: List<List<String>>, model: File) = Padtf(AssetManager(), model.path).use { padtf ->
    println("metadata ${padtf.metadata}")
    for (row in rows) {
        val (width, height, rowStride, rotation) = row.drop(1).map { it.toInt() }
        try {
            printResult(padtf.predict(ByteBuffer.wrap(File(row[0]).readBytes()), width, height, rowStride, rotation))
        } catch (error: IllegalArgumentException) {
            println("result rejected")
        }
    }
}

/** Follows a session's instructions at 4 fps. Rows, in the order of [Pose], of: file, width, height, row stride, rotation. */
private fun runSession(rows: List<List<String>>, model: File) = Padtf(AssetManager(), model.path).use { padtf ->
    val frames = rows.map { row ->
        val (width, height, rowStride, rotation) = row.drop(1).map { it.toInt() }
        CameraFrame(ByteBuffer.wrap(File(row[0]).readBytes()), width, height, rowStride, rotation)
    }
    val session = padtf.startSession()
    val instructions = mutableListOf(Pose.CENTER, Pose.CENTER) // The subject reacts after two frames.
    while (session.state.status == Status.RUNNING) {
        val frame = frames[instructions[instructions.size - 2].ordinal]
        instructions += session.update(frame, instructions.size / 4.0).instruction ?: Pose.CENTER
    }
    val referenceIndex = frames.indexOfFirst { it.rgba == session.referenceImage?.rgba }
    val fields = listOf(session.state.status, session.state.reason, referenceIndex) + session.scores
    println("result ${fields.joinToString(" ")}".lowercase())
}

private fun printResult(result: Padtf.Result) {
    val fields = listOf(result.verdict, result.score, result.reason, result.box?.left, result.map?.size)
    val formatBox = { box: Padtf.Box -> "[${box.left},${box.top},${box.right},${box.bottom}]" }
    val json = listOf(
        result.cues.entries.joinToString(",", "{", "}") { "\"${it.key}\":${it.value}" },
        result.mapBox?.let(formatBox),
        result.boxes.joinToString(",", "[", "]", transform = formatBox),
    )
    println("result ${(fields + json).joinToString(" ").lowercase()}")
}
